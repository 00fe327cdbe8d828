"""Storage: where a party's working files, results and models are kept. Every one of them passes through here."""
