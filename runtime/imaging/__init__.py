"""From an image as users have it to the square of pixels that a model sees."""
