"""Decides whether an offender may be stopped now. `gates` gives the answer, and the other modules supply the facts."""
