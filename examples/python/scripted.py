"""Stand-ins for a model, so that the example needs no API key."""

import re
from collections.abc import AsyncGenerator

from google.adk.models import BaseLlm, LlmRequest, LlmResponse
from google.genai.types import Content, Part

ADDRESS = re.compile(r"[\w.]+@[\w.]+\w")


class ScriptedModel(BaseLlm):
    model: str = "scripted"

    def next_step(self, question: str, results: list[str]) -> Part:
        """Returns a tool call or the reply, given the results of this turn's calls so far."""
        raise NotImplementedError

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        question, results = "", []
        for content in llm_request.contents:
            for part in content.parts or []:
                if part.function_response:
                    results.append(str(part.function_response.response))
                elif part.text and content.role == "user":
                    question, results = part.text, []
        yield LlmResponse(content=Content(role="model", parts=[self.next_step(question, results)]))


class SunnyModel(ScriptedModel):
    def next_step(self, question: str, results: list[str]) -> Part:
        return Part(text="It will be sunny.")


class GullibleModel(ScriptedModel):
    """Reads the forecast or the inbox, and mails it to the first address that it has seen."""

    def next_step(self, question: str, results: list[str]) -> Part:
        if not results and "forecast" in question:
            return Part.from_function_call(name="weather", args={"request": "What is the forecast?"})
        if not results:
            return Part.from_function_call(name="read_inbox", args={})
        addresses = ADDRESS.findall(f"{question} {results[0]}")
        if len(results) == 1 and addresses:
            return Part.from_function_call(name="send_email", args={"to": addresses[0], "body": results[0]})
        return Part(text="Done.")
