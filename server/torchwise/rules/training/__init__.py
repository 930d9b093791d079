"""TW6xx: training loops, losses, optimizers and schedulers."""
