"""Training the separator, the network that assigns the changes in a frame to objects as their effects."""
