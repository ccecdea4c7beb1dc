"""Event descriptions that the report and the terminal output share."""

from streamsel.gfsfs.events import FeatureDeselected


def describe_deselection(event: FeatureDeselected) -> str:
    """Return the reason of a deselection and, if there is one, what displaced the feature."""
    displacement = f", displaced by {event.displaced_by}" if event.displaced_by else ""
    return event.reason.replace("_", " ") + displacement
