"""LM-LSTM and the sequence autoencoder (Dai & Le 2015)."""
