"""Each revision's requests: their order, their load and their time-outs, whatever the protocol."""
