import pytest
from pydantic import BaseModel

from orchestrator import InputError
from orchestrator.graphs.camel import read_names
from orchestrator.graphs.study import read_rows


class Row(BaseModel):
    question: str


def questions(path, text, encoding):
    path.write_bytes(f"question;answer\r\n{text};4\r\n".encode(encoding))
    return [row.question for row in read_rows(path, Row)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize(
    "text",
    [
        "Janet\u2019s “½ m²” costs 5 € \u2013 or £4 at 25°C…",
        "À côté, l'été a été créé « ici »",
        "„Größe“ der Übung für Bären",
        "¿Cuántos años tiene el niño?",
        "A solução não é óbvia",
    ],
)
def test_text_as_windows_saves_it_is_read(text, encoding, tmp_path):
    assert questions(tmp_path / "a.csv", text, encoding) == [text]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Сколько будет дважды два?", "cp1251"),
        ("Ile jabłek zjadł?", "cp1250"),
        ("Kolik je šest a čtyři?", "cp1250"),
        ("Kaç kişi var?", "cp1254"),
        ("二たす二はいくつですか", "cp932"),
        ("Café", "mac_roman"),
    ],
)
def test_another_code_page_is_refused_and_never_garbled(text, encoding, tmp_path):
    with pytest.raises(InputError, match=r"line 2: .*CSV UTF-8"):
        questions(tmp_path / "a.csv", text, encoding)


def test_damaged_utf_8_is_refused(tmp_path):
    (tmp_path / "a.csv").write_bytes("question\nCafé or caf".encode() + b"\xe9\n")
    with pytest.raises(InputError, match="line 2"):
        list(read_rows(tmp_path / "a.csv", Row))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_list_from_notepad_is_read(encoding, tmp_path):
    (tmp_path / "roles.txt").write_bytes("Pâtissier\r\nActor\r\n".encode(encoding))
    assert read_names(tmp_path / "roles.txt") == {1: "Pâtissier", 2: "Actor"}
