"""The methods of CacheManager, one job to a module."""
