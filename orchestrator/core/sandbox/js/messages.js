// This file implements the subset of LangChain's message classes that scripts use. They are serialized for Python as
// {role, content, name}.

const { defineUnsupported } = loadModule("unsupported");

class BaseMessage {
  constructor(fields, extra) {
    const properties = typeof fields === "string" || Array.isArray(fields) ? { content: fields, ...extra } : fields;
    Object.assign(this, { content: "", additional_kwargs: {}, response_metadata: {} }, properties);
  }

  getType() {
    return this.constructor.type;
  }

  _getType() {
    return this.getType();
  }

  toJSON() {
    const { content, name, tool_call_id, tool_calls } = this;
    return { role: this.constructor.role, content, name, tool_call_id, tool_calls };
  }
}

class AIMessage extends BaseMessage {
  static type = "ai";
  static role = "assistant";
}

class HumanMessage extends BaseMessage {
  static type = "human";
  static role = "user";
}

class SystemMessage extends BaseMessage {
  static type = "system";
  static role = "system";
}

class ToolMessage extends BaseMessage {
  static type = "tool";
  static role = "tool";

  constructor(fields, tool_call_id, name) {
    super(fields, { tool_call_id, name });
  }
}

const messages = { AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage };
defineUnsupported(BaseMessage, "BaseMessage", "isInstance");
defineUnsupported(BaseMessage.prototype, "BaseMessage", "toDict toFormattedString");
defineUnsupported(
  messages,
  "@langchain/core/messages",
  `AIMessageChunk BaseMessageChunk ChatMessage ChatMessageChunk FunctionMessage FunctionMessageChunk
  HumanMessageChunk RemoveMessage SystemMessageChunk ToolMessageChunk coerceMessageLikeToMessage
  collapseToolCallChunks convertToChunk convertToOpenAIImageBlock convertToProviderContentBlock defaultTextSplitter
  defaultToolCallParser filterMessages getBufferString iife isAIMessage isAIMessageChunk isBase64ContentBlock
  isBaseMessage isBaseMessageChunk isChatMessage isChatMessageChunk isDataContentBlock isDirectToolOutput
  isFunctionMessage isFunctionMessageChunk isHumanMessage isHumanMessageChunk isIDContentBlock isMessage
  isOpenAIToolCallArray isPlainTextContentBlock isSystemMessage isSystemMessageChunk isToolMessage
  isToolMessageChunk isURLContentBlock mapChatMessagesToStoredMessages mapStoredMessageToChatMessage
  mapStoredMessagesToChatMessages mergeContent mergeMessageRuns mergeResponseMetadata mergeUsageMetadata
  parseBase64DataUrl parseMimeType trimMessages`,
);

return { messages };
