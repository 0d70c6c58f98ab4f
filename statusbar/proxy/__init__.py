"""An HTTP proxy that adds the bar and holds back the calls that the bar refuses.

The "agent" is the proxy's client, and the "upstream" is the model's server. One request goes through these modules:

1. `app` reads the request, and `callers` says whose it is.
2. `hidden` puts back the turns that the agent never saw.
3. `judge` finds the conversation and adds the bars. `names` finds a conversation that has no id.
4. `model` asks the upstream. Text streams on to the agent, while calls are held until the turn ends.
5. `judge` admits or refuses each call. If it refuses them all, `relay` goes back to step 3 with the refusals as their
   results. That turn is then a hidden turn, because the agent never sees its calls.
6. `hidden` stores any hidden turn, and `model` ends the response with the calls that were admitted.
"""
