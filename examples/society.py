"""A society of actors: villagers pass a rumour on until it dies out. It needs no model.

Each villager remembers whether it has heard the rumour, and tells two neighbours the first time.
When the village falls quiet, the clerk says how far it went.
"""

from orchestrator import DROP, END, IDLE, START, Context, Drop, Graph, actor

NAMES = [f"villager {number}" for number in range(30)]
NEIGHBOURS = {
    name: [NAMES[(index + offset) % len(NAMES)] for offset in (-1, 1, 2, 7)]
    for index, name in enumerate(NAMES)
}


async def gossip(heard: bool, rumour: str, ctx: Context) -> tuple[bool, str | Drop]:
    if heard:
        return True, DROP
    for neighbour in ctx.random.sample(NEIGHBOURS[ctx.node], 2):
        ctx.send(neighbour, rumour)
    return True, ctx.node


async def tally(count: int, listener: str | None) -> tuple[int, str | Drop]:
    if listener is None:
        return count, f"{count} of {len(NAMES)} villagers heard it"
    return count + 1, DROP


villagers = {name: actor(gossip, initial=False, name=name) for name in NAMES}
clerk = actor(tally, initial=0, name="clerk")

g = Graph[str, str]("village")
g.edge(START, villagers[NAMES[0]])
for name, villager in villagers.items():
    g.edge(villager, clerk)
    for neighbour in NEIGHBOURS[name]:
        g.channel(villager, villagers[neighbour])
g.edge(IDLE, clerk, max=1)
g.edge(clerk, END)
flow = g.build()

if __name__ == "__main__":
    print(flow.run_sync("The well is dry.").output)
