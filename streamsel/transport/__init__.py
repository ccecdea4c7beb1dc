"""The only importer of Faust, aiokafka and kafka-python.

Other packages use the wrappers in this one, which take and return streamsel's own types and raise
`BrokerError` in place of the libraries' exceptions.
"""
