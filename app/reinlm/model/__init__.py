"""Private. The LSTM, its output layer and its files."""
