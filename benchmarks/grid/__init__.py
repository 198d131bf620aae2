"""Every job through every interface, on tables of every shape, beside the fastest peer."""
