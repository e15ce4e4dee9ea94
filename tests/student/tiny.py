"""Models of the three supported families, with their real processors, tiny and with random weights."""

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from distill.student.processor import Qwen2VLProcessor, Qwen3VLProcessor

FAMILIES = ("qwen3", "qwen2", "smolvlm")
END = "<|im_end|>"
SPECIAL = [
    *("<|pad|>", "<|im_start|>", END, "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"),
    *("<fake_token_around_image>", "<image>", "<global-img>", "<end_of_utterance>"),
]
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n"
    "{% for part in turn.content %}{{ part.text if part.type == 'text' else 'IMAGE' }}{% endfor %}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def make_tokenizer(texts, size=420):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    options = {"vocab_size": size, "initial_alphabet": alphabet, "special_tokens": SPECIAL, "show_progress": False}
    backend.train_from_iterator(texts, trainers.BpeTrainer(**options))
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=END, pad_token="<|pad|>", model_max_length=4096
    )


def save_model(folder, family, tokenizer, width=32, layers=2, head=16, shared=1):
    """As in the real ones, Qwen has embedding rows to spare and SmolVLM has none. Qwen2-VL ties its head."""
    torch.manual_seed(0)
    text = {
        "vocab_size": len(tokenizer) + (0 if family == "smolvlm" else 16),
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": width // head,
        "num_key_value_heads": width // head // shared,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    config, processor = (_smolvlm if family == "smolvlm" else _qwen)(family, tokenizer, text, width)
    model = hf.AutoModelForImageTextToText.from_config(config)
    model.generation_config.update(do_sample=True, repetition_penalty=1.5)  # which greedy encoding must ignore
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def _qwen(family, tokenizer, text, width):
    marks = {"image": "image_pad", "video": "video_pad", "vision_start": "vision_start", "vision_end": "vision_end"}
    ids = {f"{name}_token_id": tokenizer.convert_tokens_to_ids(f"<|{mark}|>") for name, mark in marks.items()}
    head = width // text["num_attention_heads"]
    text |= {
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e4,
            "mrope_section": [head // 4, head // 8, head // 8],
        }
    }
    text["rope_parameters"] |= {"mrope_interleaved": True} if family == "qwen3" else {}  # vLLM has to be told
    vision = {"depth": 2, "num_heads": 2, "patch_size": 16}
    if family == "qwen3":
        vision |= {"hidden_size": width, "intermediate_size": width, "out_hidden_size": width}
        vision |= {"deepstack_visual_indexes": [0], "num_position_embeddings": 16}
        config = hf.Qwen3VLConfig(text_config=text | {"head_dim": head}, vision_config=vision, **ids)
    else:
        vision |= {"embed_dim": width, "hidden_size": width}
        config = hf.Qwen2VLConfig(text_config=text, vision_config=vision, tie_word_embeddings=True, **ids)
    pixels = hf.Qwen2VLImageProcessorPil(patch_size=16, size={"shortest_edge": 32 * 32, "longest_edge": 1024 * 1024})
    template = TEMPLATE.replace("IMAGE", "<|vision_start|><|image_pad|><|vision_end|>")
    kind = Qwen3VLProcessor if family == "qwen3" else Qwen2VLProcessor
    return config, kind(pixels, tokenizer, chat_template=template)


def _smolvlm(family, tokenizer, text, width):
    vision = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = hf.Idefics3Config(
        text_config=text | {"model_type": "llama"},
        vision_config=vision | {"image_size": 64, "patch_size": 16},
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    pixels = hf.Idefics3ImageProcessorPil(size={"longest_edge": 128}, max_image_size={"longest_edge": 64})
    template = TEMPLATE.replace("IMAGE", "<image>")
    return config, hf.Idefics3Processor(pixels, tokenizer, image_seq_len=4, chat_template=template)


def save_encoder(folder, family, texts, width=16):
    """A frozen encoder of the family clip, siglip or bert."""
    torch.manual_seed(0)
    tokenizer = make_tokenizer(texts)
    ending = [(END, tokenizer.eos_token_id)]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(f"$A {END}", special_tokens=ending)
    sizes = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = sizes | {"vocab_size": len(tokenizer), "max_position_embeddings": 48, "pad_token_id": tokenizer.pad_token_id}
    text |= {"bos_token_id": None, "eos_token_id": ending[0][1], "initializer_range": 0.5}
    towers = {"text_config": text, "vision_config": sizes | {"image_size": 32, "patch_size": 16}}
    if family == "bert":
        model, processor = hf.BertModel(hf.BertConfig(**text)), tokenizer
    elif family == "clip":
        pixels = hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 32, "width": 32})
        model, processor = (
            hf.CLIPModel(hf.CLIPConfig(**towers, projection_dim=width)),
            hf.CLIPProcessor(pixels, tokenizer),
        )
    else:
        pixels = hf.SiglipImageProcessorPil(size={"height": 32, "width": 32})
        model, processor = hf.SiglipModel(hf.SiglipConfig(**towers)), hf.SiglipProcessor(pixels, tokenizer)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
