"""The model of loads: the bytes of a link in each five minutes."""
