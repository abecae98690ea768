"""An ADK agent that calls nothing, and so needs no change and no OpenTelemetry."""

from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent

from scripted import SunnyModel

weather = LlmAgent(name="weather", description="Gives the forecast.", model=SunnyModel())
app = to_a2a(weather, host="127.0.0.1", port=8002)
