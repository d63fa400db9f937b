"""`python -m monitoring`: write the generated files."""

from monitoring.files import ROOT, generated

if __name__ == "__main__":
    for path, text in generated().items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        print(path.relative_to(ROOT))
