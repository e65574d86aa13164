"""`ChatGoogleGenerativeAI` with messages normalized to the order that the Gemini API requires."""

from orchestrator.nodes.models.adapters.gemini_tools import JsonSchemaChatGemini
from orchestrator.nodes.models.adapters.message_order import OrderedChatModel


class StrictChatGemini(OrderedChatModel, JsonSchemaChatGemini):
    pass
