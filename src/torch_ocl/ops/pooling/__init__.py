"""Max and average pooling in two and three dimensions."""
