from onnx_hone.cli.main import run

run()
