"""OpenAI's own client against the gateway. Usage: python openai_client.py [HOST:PORT]"""

import os
import sys
from typing import Literal

import openai
from pydantic import BaseModel

address = sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:9000"
key = os.environ.get("STENCIL_API_KEY", "unused")
client = openai.OpenAI(base_url=f"http://{address}/v1", api_key=key)
question = "Is it warm in Lima?"
chat = {"model": "vllm_model", "messages": [{"role": "user", "content": question}]}


class Weather(BaseModel):
    city: Literal["Oslo", "Lima"]
    warm: bool


answer = client.chat.completions.parse(**chat, response_format=Weather)
print("chat:", answer.choices[0].message.parsed)

response = client.responses.parse(model="vllm_model", input=question, text_format=Weather)
print("responses:", response.output_parsed)

tools = [openai.pydantic_function_tool(Weather)]
answer = client.chat.completions.parse(
    **chat, tools=tools, tool_choice="required", parallel_tool_calls=False
)
print("tool call:", answer.choices[0].message.tool_calls[0].function.parsed_arguments)

grammar = {"type": "xgrammar", "value": 'root ::= "It is " ("warm" | "cold") "."'}
answer = client.chat.completions.create(**chat, extra_body={"grammar": grammar})
print("grammar:", answer.choices[0].message.content)

completion = client.completions.create(
    model="vllm_model", prompt="Degrees in Lima: ", extra_body={"guided_regex": r"\d\d"}
)
print("completion:", completion.choices[0].text)
