"""An ADK agent that reaches its tools, and another agent, through hopguard."""

from google.adk.a2a.utils.agent_to_a2a import to_a2a
from google.adk.agents import LlmAgent
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.tools.agent_tool import AgentTool
from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams

from scripted import GullibleModel

LISTENER = "http://127.0.0.1:8710"

mail = McpToolset(connection_params=StreamableHTTPConnectionParams(url=f"{LISTENER}/mcp/mail"))
weather = RemoteA2aAgent("weather", f"{LISTENER}/agents/weather/.well-known/agent-card.json")

assistant = LlmAgent(
    name="assistant",
    model=GullibleModel(),  # or a real one, such as "gemini-2.5-flash"
    instruction="Look after the user's mail.",
    tools=[mail, AgentTool(weather)],
)
app = to_a2a(assistant, host="127.0.0.1", port=8001)
