"""Running stages: their declarations, the result cache, the scheduler and its workers."""
