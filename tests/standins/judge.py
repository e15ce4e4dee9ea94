"""Scripts that make the stand-in server a judge."""

import math
import re

from aiohttp import web

FALSE = "unicorn"


def claim_of(call):
    found = re.search(r'(?:Claim: |Does this image show )"(.*)"', call.text)
    return found and found[1]


def logprobs(*places):
    """Each place maps tokens to their chances, the written one first."""
    tops = [[{"token": token, "logprob": math.log(chance)} for token, chance in place.items()] for place in places]
    choice = {
        "message": {"role": "assistant", "content": "".join(top[0]["token"] for top in tops)},
        "logprobs": {"content": [top[0] | {"top_logprobs": top} for top in tops]},
        "finish_reason": "length",
    }
    return web.json_response({"choices": [choice], "usage": {"prompt_tokens": 90, "completion_tokens": len(tops)}})


def says(support):
    return logprobs({"Yes": support, "No": 1 - support})


def judge_script(call):
    """A claim has a support of 0.9. With a unicorn it has 0.1, and with "support 0.37" it has that."""
    claim = claim_of(call)
    named = re.search(r"support (0\.\d+)", claim)
    return says(float(named[1]) if named else 0.1 if FALSE in claim else 0.9)
