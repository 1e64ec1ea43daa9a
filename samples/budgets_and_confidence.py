"""A whole answer within a budget, and how sure each field is.

Usage: python budgets_and_confidence.py [HOST:PORT]
"""

import os
import sys

import openai

address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9000"
key = os.environ.get("STENCIL_API_KEY", "unused")
client = openai.OpenAI(base_url=f"http://{address}/v1", api_key=key)


def ask(question, properties, max_tokens, **more):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return client.chat.completions.create(
        model="vllm_model",
        messages=[{"role": "user", "content": question}],
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
        temperature=0,
        max_tokens=max_tokens,
        extra_body=more,
    ).choices[0]


story = {"story": {"type": "string"}, "happy_ending": {"type": "boolean"}}
choice = ask("Tell a long story about a cat.", story, 50, on_limit="close")
print("answer:", choice.message.content)
print("finish:", choice.finish_reason, getattr(choice, "closed", None))

order = {"city": {"type": "string"}, "zip": {"type": "integer"}}
choice = ask("Send it to Boston, zip code 02134.", order, 40, return_confidence=True)
print("answer:", choice.message.content)
for field in order:
    entry = choice.confidence[f"/{field}"]
    print(f"{field}: probability {entry['probability']:.2f}, ruled out {entry['ruled_out']:.2f}")
