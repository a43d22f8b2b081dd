"""A task tracker on stock Django REST Framework and simplejwt. It knows nothing of caches."""
