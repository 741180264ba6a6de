"""Records who is working on what and who holds hardware, so that nothing outlives a killed process."""
