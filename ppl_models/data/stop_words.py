"""English function words. Words with a common topical sense (bill, interest, system) are kept."""

_ENGLISH = """
a an the this that these those each every either neither some any all both few many much more most
less least several such other others another no none own same enough
i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his himself
she her hers herself it its itself they them their theirs themselves one ones
who whom whose which what whoever whatever whichever
anybody anyone anything everybody everyone everything nobody nothing somebody someone something
am is are was were be been being have has had having do does did doing done
can cannot could may might must shall should will would ought let get gets got
about above across after against along among amongst around as at before behind below beneath
beside besides between beyond by despite down during except for from in inside into of off on onto
out over per since through throughout till to toward towards under until unto up upon via with
within without
and but or nor so yet if unless because although though while whilst whereas whether than
when whenever where wherever why how here there then now
again almost already also always else even ever however indeed instead just never not often once
only otherwise perhaps quite rather really still therefore thus hence too very well yes etc
hereby herein herewith thereby therein thereof thereto whereby
"""

ENGLISH = frozenset(_ENGLISH.split())
