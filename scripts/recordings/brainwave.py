"""The settings that BrainWave stores as JSON in a `.brw` file, for a 12-bit converter."""

import json

MAX_MICROVOLTS = 4125.0
DIGITAL_RANGE = {"MinDigitalValue": 0, "MaxDigitalValue": 4095}


def encode_brainwave_5_settings(sample_rate: float) -> list[str]:
    """Returns the dataset `ExperimentSettings`."""
    analog_range = {"MinAnalogValue": -MAX_MICROVOLTS, "MaxAnalogValue": MAX_MICROVOLTS}
    converter = analog_range | DIGITAL_RANGE | {"ScaleFactor": 1.0}
    return [json.dumps({"TimeConverter": {"FrameRate": sample_rate}, "ValueConverter": converter})]


def encode_brainwave_6_settings(
    sample_rate: float, electrodes: list[int], rate_key: str = "FrameRateHertz"
) -> list[str]:
    """Returns the dataset `ExperimentInfo`."""
    analog_range = {"MinAnalogValueMicroVolt": -MAX_MICROVOLTS, "MaxAnalogValueMicroVolt": MAX_MICROVOLTS}
    signal = {
        "DigitalToAnalogConverter": analog_range | DIGITAL_RANGE,
        "SampleToTimeConverter": {rate_key: sample_rate},
    }
    return [json.dumps({"SignalConverter": signal, "CorePlateData": {"StoredPlateElIdxs": electrodes}})]
