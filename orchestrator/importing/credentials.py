"""Decryption of Flowise's stored credentials, and the default environment variable for each of their fields."""

import hashlib
import json
import re
from base64 import b64decode
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.padding import PKCS7

_GOOGLE_FIELDS = {"GOOGLE_CLIENT_ID": "clientId", "GOOGLE_CLIENT_SECRET": "clientSecret"}
_MICROSOFT_FIELDS = {"MICROSOFT_CLIENT_ID": "clientId", "MICROSOFT_CLIENT_SECRET": "clientSecret"}
_GOOGLE_KINDS = ("gmailOAuth2", "googleCalendarOAuth2", "googleDocsOAuth2", "googleDriveOAuth2", "googleSheetsOAuth2")
_FIELDS_BY_KIND: dict[str, dict[str, str]] = {
    "AlibabaApi": {"DASHSCOPE_API_KEY": "alibabaApiKey"},
    "anthropicApi": {"ANTHROPIC_API_KEY": "anthropicApiKey"},
    "awsApi": {"AWS_ACCESS_KEY_ID": "awsKey", "AWS_SECRET_ACCESS_KEY": "awsSecret", "AWS_SESSION_TOKEN": "awsSession"},
    "azureOpenAIApi": {
        "AZURE_OPENAI_API_KEY": "azureOpenAIApiKey",
        "AZURE_OPENAI_API_INSTANCE_NAME": "azureOpenAIApiInstanceName",
        "AZURE_OPENAI_API_DEPLOYMENT_NAME": "azureOpenAIApiDeploymentName",
        "AZURE_OPENAI_API_VERSION": "azureOpenAIApiVersion",
    },
    "braveSearchApi": {"BRAVE_SEARCH_API_KEY": "braveApiKey"},
    "cerebrasAIApi": {"CEREBRAS_API_KEY": "cerebrasApiKey"},
    "chromaApi": {
        "CHROMA_API_KEY": "chromaApiKey",
        "CHROMA_TENANT": "chromaTenant",
        "CHROMA_DATABASE": "chromaDatabase",
    },
    "cohereApi": {"COHERE_API_KEY": "cohereApiKey"},
    "cometApi": {"COMETAPI_KEY": "cometApiKey"},
    "composioApi": {"COMPOSIO_API_KEY": "composioApi"},
    "deepseekApi": {"DEEPSEEK_API_KEY": "deepseekApiKey"},
    "elasticsearchApi": {"ELASTICSEARCH_URL": "endpoint", "ELASTICSEARCH_API_KEY": "apiKey"},
    "elasticSearchUserPassword": {
        "ELASTICSEARCH_URL": "cloudId",
        "ELASTICSEARCH_USERNAME": "username",
        "ELASTICSEARCH_PASSWORD": "password",
    },
    "exaSearchApi": {"EXA_API_KEY": "exaSearchApiKey"},
    "fireworksApi": {"FIREWORKS_API_KEY": "fireworksApiKey"},
    "githubApi": {"GITHUB_TOKEN": "accessToken"},
    "googleCustomSearchApi": {"GOOGLE_API_KEY": "googleCustomSearchApiKey", "GOOGLE_CSE_ID": "googleCustomSearchApiId"},
    "googleGenerativeAI": {"GOOGLE_API_KEY": "googleGenerativeAPIKey"},
    "groqApi": {"GROQ_API_KEY": "groqApiKey"},
    "httpBasicAuth": {"HTTP_BASIC_AUTH": "basicAuthUsername:basicAuthPassword"},
    "httpBearerToken": {"HTTP_BEARER_TOKEN": "token"},
    "huggingFaceApi": {"HF_TOKEN": "huggingFaceApiKey"},
    "jinaAIApi": {"JINA_API_KEY": "jinaAIAPIKey"},
    "litellmApi": {"OPENAI_API_KEY": "litellmApiKey"},
    "localAIApi": {"OPENAI_API_KEY": "localAIApiKey"},
    "milvusAuth": {"MILVUS_TOKEN": "milvusUser:milvusPassword"},
    "mistralAIApi": {"MISTRAL_API_KEY": "mistralAIAPIKey"},
    "mongoDBUrlApi": {"MONGODB_URI": "mongoDBConnectUrl"},
    "nvidiaNIMApi": {"NVIDIA_API_KEY": "nvidiaNIMApiKey"},
    "ollamaApi": {"OLLAMA_API_KEY": "ollamaApiKey"},
    "openAIApi": {"OPENAI_API_KEY": "openAIApiKey"},
    "openRouterApi": {"OPENROUTER_API_KEY": "openRouterApiKey"},
    "perplexityApi": {"PERPLEXITY_API_KEY": "perplexityApiKey"},
    "pineconeApi": {"PINECONE_API_KEY": "pineconeApiKey"},
    "PostgresApi": {"PGUSER": "user", "PGPASSWORD": "password"},
    "qdrantApi": {"QDRANT_API_KEY": "qdrantApiKey"},
    "redisCacheApi": {"REDIS_URL": "redisUrl"},
    "redisCacheUrlApi": {"REDIS_URL": "redisUrl"},
    "replicateApi": {"REPLICATE_API_TOKEN": "replicateApiKey"},
    "sambanovaApi": {"SAMBANOVA_API_KEY": "sambanovaApiKey"},
    "searchApi": {"SEARCHAPI_API_KEY": "searchApiKey"},
    "serpApi": {"SERPAPI_API_KEY": "serpApiKey"},
    "serperApi": {"SERPER_API_KEY": "serperApiKey"},
    "slackApi": {"SLACK_BOT_TOKEN": "botToken", "SLACK_TEAM_ID": "teamId"},
    "supabaseApi": {"SUPABASE_API_KEY": "supabaseApiKey"},
    "tavilyApi": {"TAVILY_API_KEY": "tavilyApiKey"},
    "togetherAIApi": {"TOGETHER_API_KEY": "togetherAIApiKey"},
    "unstructuredApi": {"UNSTRUCTURED_API_KEY": "unstructuredAPIKey"},
    "voyageAIApi": {"VOYAGE_API_KEY": "apiKey"},
    "weaviateApi": {"WEAVIATE_API_KEY": "weaviateApiKey"},
    "xaiApi": {"XAI_API_KEY": "xaiApiKey"},
    "googleVertexAuth": {
        "GOOGLE_APPLICATION_CREDENTIALS": "googleApplicationCredentialFilePath",
        "GOOGLE_APPLICATION_CREDENTIALS_JSON": "googleApplicationCredential",
        "GOOGLE_CLOUD_PROJECT": "projectID",
    },
    "microsoftTeamsOAuth2": _MICROSOFT_FIELDS | {"MICROSOFT_REFRESH_TOKEN": "refresh_token"},
    **dict.fromkeys(_GOOGLE_KINDS, _GOOGLE_FIELDS | {"GOOGLE_REFRESH_TOKEN": "refresh_token"}),
}
"""For each credential kind, the field that supplies each default variable. A colon joins several fields."""


def map_to_default_variables(kind: str, fields: Mapping[str, Any]) -> dict[str, str] | None:
    """Return the values of `fields` by default variable name, or None if no node type uses `kind`."""
    if kind not in _FIELDS_BY_KIND:
        return None
    if kind == "redisCacheApi":
        fields = {"redisUrl": _build_redis_url(fields)}
    values = {
        variable: [str(fields.get(name) or "") for name in names.split(":")]
        for variable, names in _FIELDS_BY_KIND[kind].items()
    }
    if tenant := re.match(r"https://login\.microsoftonline\.com/([\w.-]+)/", str(fields.get("accessTokenUrl"))):
        values["MICROSOFT_TENANT_ID"] = [tenant[1]]
    return {variable: ":".join(parts) for variable, parts in values.items() if any(parts)}


def _build_redis_url(fields: Mapping[str, Any]) -> str:
    user, password = (quote(str(fields.get(name) or ""), safe="") for name in ("redisCacheUser", "redisCachePwd"))
    scheme = "rediss" if fields.get("redisCacheSslEnabled") else "redis"
    login = f"{user}:{password}@" if password else ""
    return f"{scheme}://{login}{fields.get('redisCacheHost') or '127.0.0.1'}:{fields.get('redisCachePort') or 6379}"


def decrypt_credential(ciphertext: str, passphrase: bytes) -> dict[str, Any] | None:
    """Decrypt `ciphertext` from crypto-js (OpenSSL's salted format). Return None if `passphrase` is wrong."""
    try:
        data = b64decode(ciphertext, validate=True)
        salt, derived, block = data[8:16], b"", b""
        while len(derived) < 48:  # This is OpenSSL's EVP_BytesToKey, which no maintained library provides.
            block = hashlib.md5(block + passphrase + salt, usedforsecurity=False).digest()
            derived += block
        cipher = Cipher(algorithms.AES(derived[:32]), modes.CBC(derived[32:])).decryptor()
        padding = PKCS7(128).unpadder()
        fields = json.loads(padding.update(cipher.update(data[16:]) + cipher.finalize()) + padding.finalize())
    except ValueError:
        return None
    return fields if isinstance(fields, dict) else None
