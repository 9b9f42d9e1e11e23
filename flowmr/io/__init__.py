"""Sources and sinks: their interfaces here, and the files behind them in the folders."""
