"""ULMFiT (Howard & Ruder 2018)."""
