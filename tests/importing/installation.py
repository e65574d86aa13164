"""A small Flowise installation, with the columns that an import reads."""

import base64
import hashlib
import json
import sqlite3
from pathlib import Path
from uuid import uuid4

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

TABLES = {
    "chat_flow": "name flowData isPublic apikeyid chatbotConfig apiConfig speechToText textToSpeech workspaceId "
    "followUpPrompts webhookSecret webhookSecretConfigured",
    "chat_message": "role chatflowid content chatId sessionId agentReasoning usedTools executionId action createdDate "
    "fileUploads artifacts followUpPrompts memoryType",
    "lead": "chatflowid chatId name email phone createdDate",
    "chat_message_feedback": "chatflowid messageId rating content createdDate",
    "credential": "name credentialName encryptedData",
    "apikey": "apiKey keyName",
    "tool": "name description schema func",
    "variable": "name value type workspaceId",
    "document_store": "name embeddingConfig vectorStoreConfig",
    "document_store_file_chunk": "docId storeId chunkNo pageContent metadata",
    "execution": "executionData",
    "checkpoints": "thread_id checkpoint_id checkpoint",
}
_POSTGRES_TYPES = {
    **dict.fromkeys(["chatflowid", "executionId", "messageId", "workspaceId", "docId", "storeId"], "uuid"),
    **dict.fromkeys(["isPublic", "webhookSecretConfigured"], "boolean"),
    "chunkNo": "integer",
    "createdDate": "timestamp NOT NULL DEFAULT now()",
    "permissions": "jsonb NOT NULL DEFAULT '[]'",
}
PASSPHRASE = "a passphrase"


def encrypt_credential(fields, passphrase=PASSPHRASE):
    salt, plaintext, blocks = b"8 bytes.", json.dumps(fields).encode(), [b""]
    for _ in range(3):
        blocks.append(hashlib.md5(blocks[-1] + passphrase.encode() + salt).digest())
    cipher = Cipher(algorithms.AES(blocks[1] + blocks[2]), modes.CBC(blocks[3])).encryptor()
    padding = 16 - len(plaintext) % 16
    return base64.b64encode(b"Salted__" + salt + cipher.update(plaintext + bytes([padding] * padding))).decode()


class FlowiseInstallation:
    """An installation whose database stays open, so that new rows remain in the write-ahead log."""

    placeholder = "?"

    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir()
        (self.directory / "encryption.key").write_text(PASSPHRASE)
        self.db = sqlite3.connect(self.directory / "database.sqlite", isolation_level=None)
        self.db.executescript("PRAGMA synchronous=OFF; PRAGMA journal_mode=WAL; PRAGMA wal_autocheckpoint=0")
        for table, columns in TABLES.items():
            self.db.execute(f"CREATE TABLE {table} (id PRIMARY KEY, {', '.join(columns.split())})")

    def insert_row(self, table, **row):
        row = {"id": str(uuid4()), **row}
        columns, placeholders = ", ".join(f'"{name}"' for name in row), ", ".join([self.placeholder] * len(row))
        self.db.execute(
            f'INSERT INTO "{table}" ({columns}) VALUES ({placeholders})', list(map(_serialize_column, row.values()))
        )
        return row["id"]

    def update_row(self, table, id, **row):
        for column, value in row.items():
            self.db.execute(f"UPDATE {table} SET {column} = ? WHERE id = ?", [_serialize_column(value), id])

    def add_flow(self, name, canvas, **columns):
        return self.insert_row("chat_flow", name=name, flowData=canvas, **columns)

    def add_credential(self, kind, **fields):
        return self.insert_row(
            "credential", name=f"Our {kind}", credentialName=kind, encryptedData=encrypt_credential(fields)
        )

    def add_turn(self, flow_id, question, answer, chat="c", uploads=None, **columns):
        """Insert a question and its answer, and return the answer's id."""
        common = {"chatflowid": flow_id, "chatId": chat, "createdDate": "2026-03-01 10:00:00"}
        question_columns = {"sessionId": columns.get("sessionId"), "fileUploads": uploads}
        self.insert_row("chat_message", role="userMessage", content=question, **common, **question_columns)
        return self.insert_row("chat_message", role="apiMessage", content=answer, **common, **columns)


class PostgresInstallation(FlowiseInstallation):
    """An installation whose tables have the column types of Flowise 3.1.4 on PostgreSQL."""

    placeholder = "%s"

    def __init__(self, directory, url):
        import psycopg

        self.directory = Path(directory)
        self.directory.mkdir()
        (self.directory / "encryption.key").write_text(PASSPHRASE)
        self.db = psycopg.connect(url, autocommit=True)
        for table in TABLES.keys() - {"checkpoints"}:
            names = [*TABLES[table].split(), *(["permissions"] if table == "apikey" else [])]
            types = _POSTGRES_TYPES | ({"chatflowid": "varchar"} if table == "lead" else {})
            columns = ", ".join(f'"{name}" {types.get(name, "text")}' for name in names)
            self.db.execute(f"CREATE TABLE {table} (id uuid PRIMARY KEY, {columns})")
        self.db.execute('CREATE TABLE "user" (id uuid PRIMARY KEY, credential text)')


def _serialize_column(value):
    value = value.to_export() if hasattr(value, "to_export") else value
    return json.dumps(value) if isinstance(value, dict | list) else value
