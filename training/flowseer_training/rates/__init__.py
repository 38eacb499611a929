"""The models of arrivals per second."""
