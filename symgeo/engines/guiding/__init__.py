"""What densities, bridges and likelihoods share: find the likely routes, and weigh paths."""
