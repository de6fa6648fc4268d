"""What a target takes: its data file, and the check of a node against it."""

from graphfit.profiles.loader import list_profiles, load_profile
from graphfit.profiles.schema import Evidence, Limit, Operator, Profile
from graphfit.profiles.support import Refusal, Support

__all__ = ["Evidence", "Limit", "Operator", "Profile", "Refusal", "Support", "list_profiles", "load_profile"]
