"""Models in transformers' own classes, such as BERT from the Hub."""
