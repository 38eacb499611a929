"""The models of active devices, elephants and volumes."""
