"""Runs a function of any kind inside a context manager."""

from __future__ import annotations

import inspect
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any


def wrap(function: Any, span: AbstractContextManager[object]) -> Any:
    """A generator is timed step by step, so that the work of its consumer is not charged to it."""
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(wrap(function.__func__, span))

    def call(*args: Any, **kwargs: Any) -> Any:
        with span:
            return function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with span:
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        steps = function(*args, **kwargs)
        resume, value = steps.send, None
        while True:
            try:
                with span:
                    item = resume(value)
            except StopIteration as stop:
                return stop.value
            try:
                resume, value = steps.send, (yield item)
            except BaseException as error:
                resume, value = steps.throw, error

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        steps = function(*args, **kwargs)
        resume, value = steps.asend, None
        while True:
            try:
                with span:
                    item = await resume(value)
            except StopAsyncIteration:
                return
            try:
                resume, value = steps.asend, (yield item)
            except BaseException as error:
                resume, value = steps.athrow, error

    # An object that can be called is of the same kind as its `__call__`.
    forms = (function, type(function).__call__)
    if any(map(inspect.isgeneratorfunction, forms)):
        return wraps(function)(generator)
    if any(map(inspect.isasyncgenfunction, forms)):
        return wraps(function)(async_generator)
    if any(map(inspect.iscoroutinefunction, forms)):
        return wraps(function)(coroutine)
    return wraps(function)(call)
