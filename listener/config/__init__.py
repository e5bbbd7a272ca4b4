"""The settings: what they are (`schema`), and how they are read (`sources`)."""

from listener.config.schema import RetryPolicy, Settings, TemplateFile, Trigger
from listener.config.sources import load

__all__ = ["RetryPolicy", "Settings", "TemplateFile", "Trigger", "load"]
