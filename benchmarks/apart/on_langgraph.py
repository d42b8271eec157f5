"""LangGraph on SQLite, with each step stored before the next. `delta` turns on DeltaChannel."""

import os
import sys
from typing import Annotated, Any, TypedDict

from langchain_openai import ChatOpenAI
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from langgraph.prebuilt import ToolNode, tools_condition
from shell import BRIEF, bash


class DeltaState(TypedDict):
    # No snapshot falls within the longest workload, which is its fastest and smallest setting.
    messages: Annotated[list[Any], DeltaChannel(_messages_delta_reducer, snapshot_frequency=5_000)]


def main() -> None:
    model = ChatOpenAI(model="scripted", use_responses_api=False).bind_tools([bash])
    graph = StateGraph(DeltaState if "delta" in sys.argv else MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([bash]))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    config = {"configurable": {"thread_id": "bench"}, "recursion_limit": 100_000}
    with SqliteSaver.from_conn_string(f"{os.environ['STATE']}/langgraph.db") as saver:
        opening = None if saver.get_tuple(config) else {"messages": [("user", BRIEF)]}
        graph.compile(saver).invoke(opening, config, durability="sync")


if __name__ == "__main__":
    main()
