"""How a loader draws samples and collates them, and the images that transforms work on."""
