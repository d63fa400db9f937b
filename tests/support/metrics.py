def samples_of(registry):
    return [sample for family in registry.collect() for sample in family.samples]


def total(samples, name, **labels):
    """The sum of the samples that have these labels."""
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())
