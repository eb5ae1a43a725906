"""Generated pictures with annotations in the publishers' formats.

A picture's red channel shows its label and its green channel its group, so that a test can tell
whether each picture met its own annotation.
"""

import itertools
import json

from PIL import Image

RACES = (
    "Black",
    "East Asian",
    "Indian",
    "Latino_Hispanic",
    "Middle Eastern",
    "Southeast Asian",
    "White",
)
EMOTIONS = ("anger", "contempt", "disgust", "fear", "happiness", "neutral", "sadness", "surprise")


def paint(path, label, group, size=(18, 22)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (255 * label, 255 * group, 128)).save(path)


def write_celeba(root, repeats=3):
    names = [f"Other_{number}" for number in range(40)]
    names[2], names[20], names[31], names[39] = "Attractive", "Male", "Smiling", "Young"
    people = list(itertools.product((0, 1), repeat=4)) * repeats
    lines = [str(len(people)), " ".join(names) + " "]
    for number, person in enumerate(people, start=1):
        values = [-1] * 40
        values[2], values[20], values[31], values[39] = (2 * flag - 1 for flag in person)
        lines.append(f"{number:06}.jpg " + " ".join(f"{value:2}" for value in values))
        paint(root / "img_align_celeba" / f"{number:06}.jpg", *person[:2])
    path = root / "list_attr_celeba.txt"
    path.write_bytes("".join(line + "\r\n" for line in lines).encode())
    return path


def write_fairface(root, ages=("3-9", "10-19", "40-49", "50-59", "60-69", "more than 70")):
    lines = ["file,age,gender,race,service_test"]
    rows = itertools.product(RACES, enumerate(ages), ("Female", "Male"))
    for number, (race, (position, age), gender) in enumerate(rows, start=1):
        lines.append(f"train/{number}.jpg,{age},{gender},{race},True")
        paint(root / "train" / f"{number}.jpg", position >= 3, gender == "Male")
    path = root / "fairface_label_train.csv"
    path.write_text("\n".join(lines) + "\n")
    return path


def ffhq_face(emotion, age, gender, width=60):
    scores = {name: 0.93 if name == emotion else 0.01 for name in EMOTIONS}
    return {
        "faceRectangle": {"top": 40, "left": 30, "width": width, "height": width},
        "faceAttributes": {"gender": gender, "age": age, "emotion": scores},
    }


def write_ffhq(root):
    counts = {"happiness": 5, "neutral": 4, "surprise": 3, "sadness": 2, "contempt": 1}
    moods = [emotion for emotion, count in counts.items() for _ in range(count)]
    (root / "json").mkdir()
    rows = itertools.product(moods, (50.0, 51.0), ("female", "male"))
    for number, (emotion, age, gender) in enumerate(rows, start=980):
        bystander = [ffhq_face("anger", 101 - age, "male", width=20)] * (number % 5 == 0)
        faces = [*bystander, ffhq_face(emotion, age, gender)]
        (root / "json" / f"{number:05}.json").write_text(json.dumps(faces))
        picture = root / "thumbnails128x128" / f"{number // 1000 * 1000:05}" / f"{number:05}.png"
        paint(picture, age > 50, gender == "male")
    (root / "json" / "00036.json").write_text("[]")
    return root / "json"
