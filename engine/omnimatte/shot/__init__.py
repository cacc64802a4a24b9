"""The validated inputs of a job: the plate, its masks or trimaps, and the artist's overrides."""
