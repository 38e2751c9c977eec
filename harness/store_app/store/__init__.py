"""An online store on Django, FastAPI and Celery. CAUSE, in the environment, names the one thing that makes it grow."""
