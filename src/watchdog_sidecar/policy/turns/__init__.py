"""May an offender go now? `gates` has the answer, and the rest keeps the figures for it."""
