"""The worklist panel: search, filters, sorting and the selection."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, pairwise

from PySide6.QtCore import QModelIndex, Qt, Signal
from PySide6.QtWidgets import QGridLayout, QHeaderView, QLineEdit, QTableView, QVBoxLayout, QWidget

from octviewer.classification.results import BScanId, Status
from octviewer.gui.review.badges import STATUS_NAMES
from octviewer.gui.review.session import ReviewSession
from octviewer.gui.review.worklist_model import (
    ROW_HEIGHT,
    ThumbnailCache,
    WorklistDelegate,
    WorklistModel,
)
from octviewer.gui.widgets.controls import ValueComboBox
from octviewer.gui.widgets.text import create_label
from octviewer.presentation.worklist import ReviewFilter, SortOrder, WorklistItem, WorklistQuery


class WorklistPanel(QWidget):
    selection_changed = Signal()

    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self._session = session
        self.current_item: WorklistItem | None = None
        self.user_interacted = False
        """While False, the highest-priority item is selected when analysis completes."""
        self._user_selected = False
        self._reordering = False
        self.model = WorklistModel(session)
        self.thumbnails = ThumbnailCache(session, self)
        self.search = QLineEdit(
            placeholderText="Search patients, files and directories", clearButtonEnabled=True
        )
        self.label: ValueComboBox[str | None] = ValueComboBox("Filter by label", {None: ""})
        self.status: ValueComboBox[Status | ReviewFilter | None] = ValueComboBox(
            "Filter by status", {None: ""}
        )
        self.update_status_choices(has_second_opinion=False)
        self.order = ValueComboBox("Sort", {order: f"By {order.lower()}" for order in SortOrder})
        self.count = create_label(role="muted")
        self.table = self._create_table()

        filters = QGridLayout()
        filters.setContentsMargins(10, 8, 10, 8)
        filters.setSpacing(6)
        filters.addWidget(self.search, 0, 0, 1, 2)
        filters.addWidget(self.label, 1, 0)
        filters.addWidget(self.status, 1, 1)
        filters.addWidget(self.order, 2, 0)
        filters.addWidget(self.count, 2, 1)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        layout.addLayout(filters)
        layout.addWidget(self.table)
        # Typing in a filter changes the displayed patient. So Tab enters the panel at the table,
        # and the search field takes the focus only from a click or its shortcut.
        self.search.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        tab_order: list[QWidget] = [self.table, self.label, self.status, self.order]
        for first, second in pairwise(tab_order):
            self.setTabOrder(first, second)

        self.search.textChanged.connect(self._on_query_changed)
        self.search.returnPressed.connect(self.table.setFocus)
        for box in (self.label, self.status, self.order):
            box.currentIndexChanged.connect(self._on_query_changed)
        self.table.selectionModel().currentRowChanged.connect(self._on_row_changed)
        self.thumbnails.thumbnail_loaded.connect(self._on_thumbnail_loaded)
        session.changed.connect(self._refresh)
        session.model_changed.connect(self._update_label_choices)
        session.deidentification_changed.connect(self._on_deidentification_changed)
        session.completed.connect(self._on_analysis_completed)
        self._update_label_choices()

    def reset(self) -> None:
        """Clear the selection, and the filters, which would hide newly opened scans."""
        self.search.clear()
        self.label.set_value(None)
        self.status.set_value(None)
        self.thumbnails.clear()
        self.current_item = None
        self.user_interacted = self._user_selected = False

    def update_status_choices(self, has_second_opinion: bool) -> None:
        filter_names = {
            review_filter: review_filter.value
            for review_filter in ReviewFilter
            if has_second_opinion or review_filter != ReviewFilter.DISPUTED
        }
        self.status.set_choices({None: "Any status"} | STATUS_NAMES | filter_names)

    def get_adjacent_item(self, row_offset: int) -> WorklistItem | None:
        row = self.table.currentIndex().row() + row_offset
        return self.model.items[row] if 0 <= row < len(self.model.items) else None

    def get_next_unreviewed(self) -> WorklistItem | None:
        following_items = islice(self.model.items, self.table.currentIndex().row() + 1, None)
        return next((item for item in following_items if item.review is None), None)

    def select_item(self, item: WorklistItem | None) -> None:
        """`item` may be one that the filters exclude."""
        self.user_interacted = self._user_selected = True
        if item in self.model.items:
            self.table.selectRow(self.model.items.index(item))
        elif item:
            self._set_current_item(item)
            self._refresh()

    @contextmanager
    def suspend_scroll_anchor(self) -> Iterator[None]:
        """Within the block, the view does not scroll to follow the current item's row."""
        self._user_selected = False
        yield
        self._user_selected = True

    def move_selection(self, row_offset: int) -> None:
        if self.model.items:
            row = self.table.currentIndex().row() + row_offset
            self.table.selectRow(min(max(row, 0), len(self.model.items) - 1))

    def _create_table(self) -> QTableView:
        """A QListView would lay out every row whenever one is added."""
        table = QTableView(showGrid=False)
        table.setTabKeyNavigation(False)
        table.setAccessibleName("Worklist")
        table.setModel(self.model)
        table.setItemDelegate(WorklistDelegate(self.model, self.thumbnails))
        table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        table.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        table.setVerticalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        table.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        table.horizontalHeader().hide()
        table.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        table.verticalHeader().hide()
        table.verticalHeader().setDefaultSectionSize(ROW_HEIGHT)
        return table

    def _on_thumbnail_loaded(self, loaded_id: BScanId) -> None:
        """Repaint the visible rows that lacked a thumbnail, which requests the next one."""
        first_row = max(self.table.rowAt(0), 0)
        visible_items = self.model.items[
            first_row : first_row + self.table.height() // ROW_HEIGHT + 2
        ]
        for row, item in enumerate(visible_items, first_row):
            bscan_id = item.prediction.key_result.bscan_id
            if bscan_id == loaded_id or bscan_id not in self.thumbnails:
                self.table.update(self.model.index(row))

    def _update_label_choices(self) -> None:
        names = self._session.bundle.card.labels.names
        self.label.set_choices({None: "Any label", **{name: name for name in names}})

    def _on_row_changed(self, index: QModelIndex) -> None:
        if index.isValid() and not self._reordering:
            self.user_interacted = self._user_selected = True
            self._set_current_item(self.model.items[index.row()])

    def _set_current_item(self, item: WorklistItem | None) -> None:
        if item is not self.current_item:
            self.current_item = item
            self.selection_changed.emit()

    def _on_query_changed(self) -> None:
        self._refresh()
        if self._user_selected and self.current_item in self.model.items:
            self.table.scrollToTop()
        else:
            self._select_first_item()

    def _on_deidentification_changed(self) -> None:
        """The query may be a name. Clearing it must not change the selection."""
        self._user_selected |= bool(self.search.text())
        self.search.clear()
        self.search.setDisabled(self._session.is_deidentified)

    def _on_analysis_completed(self) -> None:
        if not self.user_interacted:
            self._select_first_item()

    def _select_first_item(self) -> None:
        self._set_current_item(next(iter(self.model.items), None))
        self._refresh()
        self.table.scrollToTop()

    def _refresh(self) -> None:
        """Sort and filter the rows. A row that the user selected keeps its screen position."""
        worklist = self._session.worklist
        table = self.table
        query = WorklistQuery(
            self.order.value, self.label.value, self.status.value, self.search.text()
        )
        items = worklist.select_items(query)
        if self.current_item and self.current_item not in worklist:  # its file has changed
            self._set_current_item(None)
        if self.current_item is None and items:
            self._set_current_item(items[0])
        old_row = table.currentIndex().row()
        scroll_position = table.verticalScrollBar().value()
        is_anchored = (
            self._user_selected
            and -ROW_HEIGHT < old_row * ROW_HEIGHT - scroll_position < table.height()
        )
        row = (
            items.index(self.current_item)
            if self.current_item and self.current_item in items
            else -1
        )
        self._reordering = True
        self.model.set_items(items)
        table.setAutoScroll(False)
        table.setCurrentIndex(self.model.index(row))
        table.setAutoScroll(True)
        self._reordering = False
        if is_anchored and min(row, old_row) >= 0:
            table.verticalScrollBar().setValue(scroll_position + (row - old_row) * ROW_HEIGHT)
        table.viewport().update()
        visible_count = "" if len(items) == len(worklist) else f"{len(items):,} of "
        noun = "scan" if len(worklist) == 1 else "scans"
        self.count.setText(f" {visible_count}{len(worklist):,} {noun}")
