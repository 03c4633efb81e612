import os

from hypothesis import HealthCheck, Phase, settings

# The same examples on every run, however busy the machine is.
_SEEDED = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.register_profile("seeded", _SEEDED, max_examples=12, phases=[Phase.generate])
settings.register_profile("long", _SEEDED, max_examples=200)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))
