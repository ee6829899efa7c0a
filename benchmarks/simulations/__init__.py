"""The simulations that calibration.py runs. Each decides by the product's own code."""
