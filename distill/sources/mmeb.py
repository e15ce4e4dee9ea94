"""MMEB's names."""

# The retrieval subsets of MMEB-train, which are also the in-domain tasks of MMEB-eval.
IN_DOMAIN = ("CIRR", "MSCOCO_i2t", "MSCOCO_t2i", "NIGHTS", "VisDial", "VisualNews_i2t", "VisualNews_t2i", "WebQA")
OUT_OF_DOMAIN = ("EDIS", "FashionIQ", "OVEN", "Wiki-SS-NQ")
# The other subsets of MMEB-train, with the kind of their queries.
TASKS = {
    **dict.fromkeys(("HatefulMemes", "ImageNet_1K", "N24News", "SUN397", "VOC2007"), "classify"),
    **dict.fromkeys(("A-OKVQA", "ChartQA", "DocVQA", "InfographicsVQA", "OK-VQA", "Visual7W"), "question"),
    "MSCOCO": "locate",
}

# A data set that rewords another's rows, and has no images of its own.
IMAGES_FROM = {"ziyjiang/mmeb_test_instruct": "TIGER-Lab/MMEB-eval"}
